subdir('cpu')
subdir('opencl')

sources += files(
    'buffer.c',
    'device.c',
    'dumps.c',
    'execution.c',
    'huge_pages.c',
    'journal.c',
    'packed_copies.c',
    'pattern.c',
    'plan_cache.c',
    'plan_key.c',
    'profile.c',
    'profile_report.c',
    'progress.c',
    'recurrence.c',
)
