project(
    'lazuli',
    'c',
    version: '0.1.0',
    license: 'MIT',
    meson_version: '>=1.1',
    default_options: ['c_std=gnu11', 'buildtype=release', 'optimization=2', 'warning_level=2'],
)

cc = meson.get_compiler('c')
add_project_arguments(
    '-D_GNU_SOURCE',
    '-ffp-contract=off',
    '-fno-math-errno',
    '-Wshadow',
    '-Wno-missing-field-initializers',
    '-DLAZULI_VERSION="@0@"'.format(meson.project_version()),
    language: 'c',
)
add_project_arguments(cc.get_supported_arguments('-fno-semantic-interposition'), language: 'c')

openblas = dependency('openblas', required: get_option('openblas'))
onednn = cc.find_library(
    'dnnl',
    required: get_option('onednn').require(
        get_option('onednn').disabled() or cc.has_header_symbol('dnnl.h', 'dnnl_matmul_primitive_desc_create'),
        error_message: 'oneDNN 3 or later was not found. Use ./dev, which installs it, or pass -Donednn=disabled',
    ),
)
has_opencl = cc.has_header('CL/cl.h', required: get_option('opencl')) # the headers alone: OpenCL is loaded at run time
cc.has_header('dlpack/dlpack.h', required: true)
libm = cc.find_library('m')
dependencies = [
    openblas,
    dependency('sleef'),
    dependency('jansson'),
    dependency('libffi'),
    dependency('libzip'),
    dependency('openmp'),
    dependency('threads'),
    dependency('dl'),
    onednn,
    libm,
]
internal_includes = include_directories('.', 'include')

# Each folder adds its sources, and any that it had to build with flags of their own.
sources = []
prebuilt = []
foreach folder : ['support', 'views', 'ir', 'kernels', 'lowering', 'runtime', 'ops', 'files', 'onnx', 'standalone']
    subdir(folder)
endforeach

internals = static_library(
    'internals',
    sources,
    include_directories: internal_includes,
    dependencies: dependencies,
    link_whole: prebuilt,
    gnu_symbol_visibility: 'hidden',
    pic: true,
)
internals_dep = declare_dependency(
    link_with: internals,
    include_directories: internal_includes,
    dependencies: dependencies,
)

shared = shared_library(
    'lazuli',
    link_whole: internals,
    dependencies: dependencies,
    link_args: cc.get_supported_link_arguments('-Wl,-Bsymbolic-functions'),
    version: meson.project_version(),
    install: true,
)

# The static library is one object whose only global names are lz_*, so none can collide with a user's.
joined = custom_target(
    output: 'joined.o',
    input: internals,
    command: [cc.cmd_array(), '-r', '-nostdlib', '-o', '@OUTPUT@', '-Wl,--whole-archive', '@INPUT@'],
)
sealed = custom_target(
    output: 'lazuli.o',
    input: joined,
    command: [find_program('objcopy'), '--wildcard', '--keep-global-symbol=lz_*', '@INPUT@', '@OUTPUT@'],
)
static = static_library('lazuli', sealed, dependencies: dependencies, pic: true, install: true)

lazuli_dep = declare_dependency(
    link_with: get_option('default_library') == 'static' ? static : shared,
    include_directories: 'include',
)
meson.override_dependency('lazuli', lazuli_dep)
subdir('install')

# As a subproject, Lazuli builds only the library unless more is asked for.
foreach folder, option : {'cli': 'command', 'python': 'python', 'examples': 'examples', 'bench': 'examples', 'tests': 'tests'}
    if get_option(option).disable_auto_if(meson.is_subproject()).allowed()
        subdir(folder)
    endif
endforeach
