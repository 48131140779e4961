# What building Lazuli needs. ./dev installs it in .env, and a wheel's build in a temporary folder.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gcc=16.2
  - meson=1.12
  - ninja=1.13
  - pkg-config=0.29.2
  - onednn=3.13.4=omp*
  - openblas=0.3.34=openmp*
  - sleef=3.9.0
  - jansson=2.15
  - libffi=3.7
  - libzip=1.12
  - libprotobuf=7.35
  - dlpack=1.3
  - opencl-headers=2025.06
  - libutf8proc=2.11
  - mpich=5.0
  - cmocka=2.0
  - python=3.13
  - pip=26.2
