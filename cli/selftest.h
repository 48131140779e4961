/* Checks a device against the CPU, for people whose hardware Lazuli's own tests never meet. */
#ifndef CLI_SELFTEST_H
#define CLI_SELFTEST_H

/* Prints a line for each kind of kernel, with its error and both times. Returns an exit status. */
int selftest(const char *device);

#endif
