# Intel's OpenCL runtime for CPUs, which ./dev opencl installs in .env-opencl.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - intel-opencl-rt=2026.2
