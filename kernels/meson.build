subdir('loop')
subdir('cpu')
subdir('library')
subdir('opencl')
