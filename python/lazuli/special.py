"""The functions of torch.special that Lazuli has."""

from lazuli import _native
from lazuli._special import *  # noqa: F403

erf = _native.erf
exp2 = _native.exp2
expit = _native.sigmoid
expm1 = _native.expm1
gammainc = _native.igamma
gammaincc = _native.igammac
gammaln = _native.lgamma
log1p = _native.log1p
log_softmax = _native.log_softmax
logsumexp = _native.logsumexp
multigammaln = _native.mvlgamma
psi = _native.digamma
round = _native.round
softmax = _native.softmax
