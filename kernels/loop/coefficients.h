/* Made by fit_coefficients.py. Each table starts from its constant term. */
#ifndef KERNELS_LOOP_COEFFICIENTS_H
#define KERNELS_LOOP_COEFFICIENTS_H

static const float EXP_FIT[] = {1.00000000e+00f, 5.00000358e-01f, 1.66666180e-01f, 4.16612327e-02f,
                                8.33593681e-03f, 1.41046743e-03f, 1.96291963e-04f};
static const float EXPM1_FIT[] = {4.99999970e-01f, 1.66665465e-01f, 4.16674390e-02f, 8.36625323e-03f, 1.38702837e-03f};
static const float LOG_FIT[] = {-4.99999911e-01f, 3.33339483e-01f, -2.50017822e-01f, 1.99621513e-01f,
                                -1.65701091e-01f, 1.49169251e-01f, -1.43093601e-01f, 8.73943046e-02f};
static const float SIN_FIT[] = {-1.66666597e-01f, 8.33306648e-03f, -1.98094596e-04f, 2.60500087e-06f};
static const float TAN_FIT[] = {3.33331406e-01f, 1.33392230e-01f, 5.33759072e-02f,
                                2.45575365e-02f, 2.91369646e-03f, 9.50855389e-03f};
static const float ASIN_FIT[] = {1.66667521e-01f, 7.49530941e-02f, 4.54691499e-02f, 2.41847783e-02f, 4.21583056e-02f};
static const float ATAN_FIT[] = {-3.33331525e-01f, 1.99937686e-01f, -1.42110243e-01f, 1.06658928e-01f,
                                 -7.55199343e-02f, 4.32094261e-02f, -1.63665209e-02f, 2.92035984e-03f};
static const float RSQRT_FIT[] = {-4.99998182e-01f, 3.74996454e-01f, -3.14004421e-01f, 2.75271177e-01f};
static const float ERF_ABOVE_FIT[] = {3.12343314e-02f, -1.70156229e-02f, -2.23900611e-03f,
                                      1.27155622e-02f, -2.43139407e-03f, 1.63739751e-04f};
static const float ERF_BELOW_FIT[] = {8.86226892e-01f, -2.22318649e-01f, 2.01985210e-01f, -3.04120108e-02f,
                                      1.17541477e-02f};
static const float TANH_ABOVE_FIT[] = {3.88908833e-01f, 3.01814795e-01f,  4.10562754e-02f, 8.67170398e-04f,
                                       9.45854626e-05f, -2.26500342e-05f, 9.02016438e-07f};
static const float TANH_BELOW_FIT[] = {1.00000000e+00f, 1.38906762e-01f, 4.75456893e-01f,
                                       3.94439846e-02f, 4.00584526e-02f, -8.69992422e-04f};

#endif
