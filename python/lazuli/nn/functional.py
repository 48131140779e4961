"""The layers of torch.nn.functional that Lazuli has."""

from lazuli._functional import *  # noqa: F403
from lazuli.nn._attention import multi_head_attention_forward as multi_head_attention_forward
from lazuli.nn._losses import ctc_loss as ctc_loss
from lazuli.nn._losses import linear_cross_entropy as linear_cross_entropy
from lazuli.nn._losses import triplet_margin_with_distance_loss as triplet_margin_with_distance_loss
