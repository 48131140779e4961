"""Lazuli: a lazy tensor graph compiler, with PyTorch's spelling."""

from lazuli import distributed as distributed
from lazuli import func as func
from lazuli import nested as nested
from lazuli import nn as nn
from lazuli import special as special
from lazuli._files import Archive as Archive
from lazuli._files import load_gguf as load_gguf
from lazuli._files import load_npz as load_npz
from lazuli._files import load_safetensors as load_safetensors
from lazuli._files import safetensors_metadata as safetensors_metadata
from lazuli._inspection import Program as Program
from lazuli._inspection import dump_program as dump_program
from lazuli._inspection import label as label
from lazuli._inspection import load_program as load_program
from lazuli._inspection import parse_program as parse_program
from lazuli._inspection import profile as profile
from lazuli._inspection import save_program as save_program
from lazuli._interop import foreign as foreign
from lazuli._interop import from_dlpack as from_dlpack
from lazuli._native import *  # noqa: F403
from lazuli._native import __version__ as __version__
from lazuli._native import _addmm_activation as _addmm_activation
from lazuli._quantized import PackedWeight as PackedWeight
from lazuli._quantized import pack_weight as pack_weight
from lazuli._quantized import quantized_embedding as quantized_embedding
from lazuli._quantized import quantized_linear as quantized_linear
from lazuli._spellings import Size as Size
from lazuli._spellings import broadcast_shapes as broadcast_shapes
from lazuli._spellings import channels_last as channels_last
from lazuli._spellings import channels_last_3d as channels_last_3d
from lazuli._spellings import contiguous_format as contiguous_format
from lazuli._spellings import preserve_format as preserve_format
from lazuli._spellings import tensordot as tensordot
from lazuli.func import vmap as vmap
