compile_sources = files(
    '__init__.py',
    'calls.py',
    'containers.py',
    'control.py',
    'dispatch.py',
    'endings.py',
    'frames.py',
    'instructions.py',
    'objects.py',
    'operators.py',
    'saving.py',
    'sizes.py',
    'state.py',
    'tape.py',
    'tensors.py',
    'trace.py',
    'values.py',
)
foreach source : compile_sources
    import('fs').copyfile(source)
endforeach
py.install_sources(compile_sources, subdir: 'lazuli/_compile')
