py = import('python').find_installation(pure: false, required: get_option('python'))
python_dep = py.found() ? py.dependency(version: '>=3.11', required: get_option('python')) : disabler()
if not python_dep.found()
    subdir_done()
endif

subdir('native')
subdir('lazuli')
subdir('lazuli_build_tree-0.dist-info')
