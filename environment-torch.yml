# PyTorch, the reference for tests and benchmarks. ./dev adds it to .env when a command first needs it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pytorch-cpu=2.14.1
  - mpmath=1.4
  - numpy=2.5
  - gxx=16.2 # with an older C++ compiler, Inductor silently stops vectorizing
