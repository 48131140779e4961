/* Fourier transforms and windows. A transform of any length takes O(n log n) time. */
#ifndef LAZULI_FFT_H
#define LAZULI_FFT_H

#include "indexing.h"

/* Which direction is divided by the length, or both by its square root. */
typedef enum lz_fft_norm { LZ_FFT_BACKWARD, LZ_FFT_FORWARD, LZ_FFT_ORTHO } lz_fft_norm;

/* ---- Transforms ---- */

/* The signal is cut or padded with zeros to `n` points, unless that is LZ_UNSET. */
/* Python: fft; n=None, dim=-1, norm=None */
LZ_API lz_tensor lz_fft_fft(lz_tensor t, lz_extent n, int64_t dim, lz_fft_norm norm);
LZ_API lz_tensor lz_fft_ifft(lz_tensor t, lz_extent n, int64_t dim, lz_fft_norm norm);
LZ_API lz_tensor lz_fft_rfft(lz_tensor t, lz_extent n, int64_t dim, lz_fft_norm norm);
LZ_API lz_tensor lz_fft_irfft(lz_tensor t, lz_extent n, int64_t dim, lz_fft_norm norm);
LZ_API lz_tensor lz_fft_hfft(lz_tensor t, lz_extent n, int64_t dim, lz_fft_norm norm);
LZ_API lz_tensor lz_fft_ihfft(lz_tensor t, lz_extent n, int64_t dim, lz_fft_norm norm);

/* Without `dim`, these take the last two dimensions. */
/* Python: fft; s=None, dim=None, norm=None */
LZ_API lz_tensor lz_fft_fft2(lz_tensor t, lz_extents s, lz_ints dim, lz_fft_norm norm);
LZ_API lz_tensor lz_fft_ifft2(lz_tensor t, lz_extents s, lz_ints dim, lz_fft_norm norm);
LZ_API lz_tensor lz_fft_rfft2(lz_tensor t, lz_extents s, lz_ints dim, lz_fft_norm norm);
LZ_API lz_tensor lz_fft_irfft2(lz_tensor t, lz_extents s, lz_ints dim, lz_fft_norm norm);
LZ_API lz_tensor lz_fft_hfft2(lz_tensor t, lz_extents s, lz_ints dim, lz_fft_norm norm);
LZ_API lz_tensor lz_fft_ihfft2(lz_tensor t, lz_extents s, lz_ints dim, lz_fft_norm norm);

/* Without `dim`, these take as many last dimensions as `s` has, or all. */
/* Python: fft; s=None, dim=None, norm=None */
LZ_API lz_tensor lz_fft_fftn(lz_tensor t, lz_extents s, lz_ints dim, lz_fft_norm norm);
LZ_API lz_tensor lz_fft_ifftn(lz_tensor t, lz_extents s, lz_ints dim, lz_fft_norm norm);
LZ_API lz_tensor lz_fft_rfftn(lz_tensor t, lz_extents s, lz_ints dim, lz_fft_norm norm);
LZ_API lz_tensor lz_fft_irfftn(lz_tensor t, lz_extents s, lz_ints dim, lz_fft_norm norm);
LZ_API lz_tensor lz_fft_hfftn(lz_tensor t, lz_extents s, lz_ints dim, lz_fft_norm norm);
LZ_API lz_tensor lz_fft_ihfftn(lz_tensor t, lz_extents s, lz_ints dim, lz_fft_norm norm);

/* Python: fft; dim=None, d=1.0, *, dtype=None */
LZ_API lz_tensor lz_fft_fftshift(lz_tensor t, lz_ints dim);
LZ_API lz_tensor lz_fft_ifftshift(lz_tensor t, lz_ints dim);
LZ_API lz_tensor lz_fft_fftfreq(lz_context *ctx, lz_extent n, double d, lz_dtype dtype);
LZ_API lz_tensor lz_fft_rfftfreq(lz_context *ctx, lz_extent n, double d, lz_dtype dtype);

/* ---- Short-time transforms ---- */

typedef struct lz_framing {
    int64_t n_fft, hop_length, win_length; /* the last two may be LZ_UNSET */
    lz_tensor window;                      /* or LZ_NONE */
    bool center, normalized, onesided;
} lz_framing;

/* The spectrogram is complex. `length` may be LZ_UNSET. */
LZ_API lz_tensor lz_stft(lz_tensor t, lz_framing framing, lz_pad_mode pad_mode);
LZ_API lz_tensor lz_istft(lz_tensor t, lz_framing framing, lz_extent length, bool return_complex);

/* ---- Windows ---- */

/* A periodic window is the symmetric one that is a point longer, without its last point. */
/* Python: function; periodic=True, alpha=0.54, beta=0.46, *, dtype=None */
LZ_API lz_tensor lz_hann_window(lz_context *ctx, lz_extent window_length, bool periodic, lz_dtype dtype);
LZ_API lz_tensor lz_hamming_window(lz_context *ctx, lz_extent window_length, bool periodic, double alpha, double beta,
                                   lz_dtype dtype);
LZ_API lz_tensor lz_blackman_window(lz_context *ctx, lz_extent window_length, bool periodic, lz_dtype dtype);
LZ_API lz_tensor lz_bartlett_window(lz_context *ctx, lz_extent window_length, bool periodic, lz_dtype dtype);

/* These serve torch.signal.windows too. A NaN `center` is the middle. */
/* Python: function; periodic=True, beta=12.0, std=1.0, center=None, tau=1.0, *, dtype=None */
LZ_API lz_tensor lz_kaiser_window(lz_context *ctx, lz_extent window_length, bool periodic, double beta, lz_dtype dtype);
LZ_API lz_tensor lz_cosine_window(lz_context *ctx, lz_extent window_length, bool periodic, lz_dtype dtype);
LZ_API lz_tensor lz_gaussian_window(lz_context *ctx, lz_extent window_length, bool periodic, double std,
                                    lz_dtype dtype);
LZ_API lz_tensor lz_exponential_window(lz_context *ctx, lz_extent window_length, bool periodic, double center,
                                       double tau, lz_dtype dtype);
LZ_API lz_tensor lz_general_cosine_window(lz_tensor a, lz_extent window_length, bool periodic, lz_dtype dtype);

#endif
