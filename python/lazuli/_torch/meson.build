torch_sources = files(
    '__init__.py',
    'backend.py',
    'decompositions.py',
    'exported.py',
    'formulas.py',
    'freezing.py',
    'graph.py',
    'layer_rules.py',
    'linalg_rules.py',
    'rules.py',
    'segments.py',
    'tensor_rules.py',
    'values.py',
)
foreach source : torch_sources
    import('fs').copyfile(source)
endforeach
py.install_sources(torch_sources, subdir: 'lazuli/_torch')
