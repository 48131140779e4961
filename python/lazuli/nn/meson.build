nn_sources = files('__init__.py', '_attention.py', '_losses.py', 'functional.py')
foreach source : nn_sources
    import('fs').copyfile(source)
endforeach
py.install_sources(nn_sources, subdir: 'lazuli/nn')
