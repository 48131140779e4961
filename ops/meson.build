subdir('core')

sources += files(
)
