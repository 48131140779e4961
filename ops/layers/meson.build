sources += files(
    'adaptive_pooling.c',
    'attention.c',
    'convolution.c',
    'cross_entropy.c',
    'grids.c',
    'images.c',
    'norms.c',
    'pooling.c',
    'resampling.c',
    'shuffles.c',
    'sliding.c',
)
