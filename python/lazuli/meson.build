py.extension_module(
    '_native',
    native_sources,
    include_directories: native_includes,
    dependencies: [python_dep, lazuli_dep, dependency('threads')],
    install: true,
    install_tag: 'python-runtime',
    subdir: 'lazuli',
)

# The sources are copied beside the extension, so that the build tree's python/ folder can be imported.
package_sources = files(
    '__init__.py',
    '_control.py',
    '_fft.pyi',
    '_files.py',
    '_functional.pyi',
    '_interop.py',
    '_inspection.py',
    '_linalg.pyi',
    '_native.pyi',
    '_pickling.py',
    '_printing.py',
    '_pytorch.py',
    '_special.pyi',
    '_quantized.py',
    '_spellings.py',
    'distributed.py',
    'fft.py',
    'func.py',
    'linalg.py',
    'nested.py',
    'py.typed',
    'special.py',
)
foreach source : package_sources
    import('fs').copyfile(source)
endforeach
py.install_sources(package_sources, subdir: 'lazuli')

subdir('_compile')
subdir('_torch')
subdir('nn')
subdir('signal')
