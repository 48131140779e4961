subdir('loop')
subdir('cpu')
subdir('library')
