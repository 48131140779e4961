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

dependencies = [
    dependency('openblas'),
    dependency('sleef'),
    dependency('jansson'),
    dependency('openmp'),
    dependency('threads'),
    dependency('dl'),
    cc.find_library('dnnl', has_headers: 'dnnl.h'),
    cc.find_library('m'),
]
internal_includes = include_directories('.', 'include')

# Each folder adds its sources, and any that it had to build with flags of their own.
sources = []
prebuilt = []
foreach folder : ['support', 'views', 'ir', 'kernels', 'lowering', 'runtime', 'ops', 'files']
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

subdir('tests')
