"""The layers of torch.nn.functional that Lazuli has."""

from lazuli import _native

adaptive_avg_pool2d = _native.adaptive_avg_pool2d
avg_pool2d = _native.avg_pool2d
conv1d = _native.conv1d
conv2d = _native.conv2d
cross_entropy = _native.cross_entropy
embedding = _native.embedding
gelu = _native.gelu
layer_norm = _native.layer_norm
leaky_relu = _native.leaky_relu
linear = _native.linear
log_softmax = _native.log_softmax
max_pool2d = _native.max_pool2d
pad = _native.pad
relu = _native.relu
rms_norm = _native.rms_norm
scaled_dot_product_attention = _native.scaled_dot_product_attention
sigmoid = _native.sigmoid
silu = _native.silu
softmax = _native.softmax
softplus = _native.softplus
tanh = _native.tanh
