signal_sources = files('__init__.py', 'windows.py')
foreach source : signal_sources
    import('fs').copyfile(source)
endforeach
py.install_sources(signal_sources, subdir: 'lazuli/signal')
