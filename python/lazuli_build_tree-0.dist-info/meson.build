# With these, torch.compile finds the back end in a build tree, as it does in a wheel by pyproject.toml.
foreach file : ['METADATA', 'entry_points.txt']
    import('fs').copyfile(file)
endforeach
