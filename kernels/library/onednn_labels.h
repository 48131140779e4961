/* How pictures and explanations show oneDNN's calls, on any device. Planning one needs no oneDNN. */
#ifndef KERNELS_LIBRARY_ONEDNN_LABELS_H
#define KERNELS_LIBRARY_ONEDNN_LABELS_H

#define ONEDNN_COLOUR "#fdd9a8"
#define ONEDNN_CONVOLVES "it slides a window, so it goes to oneDNN's convolution"

#endif
