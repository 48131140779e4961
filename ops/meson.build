subdir('core')
subdir('distributed')
subdir('transforms')

sources += files(
)
