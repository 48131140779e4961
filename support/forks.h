/* A fork waits for the code between these calls, whose locks a child could otherwise find held for ever. Many threads
 * may be there at once, and the calls nest. That code must not wait for the host, or start a process. */
#ifndef SUPPORT_FORKS_H
#define SUPPORT_FORKS_H

void forks_postpone(void);
void forks_allow(void);

#endif
