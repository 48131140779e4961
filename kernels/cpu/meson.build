sources += files(
    'cgroups.c',
    'machine.c',
    'thread_count.c',
)

# For the files that are compiled once for each instruction set.
isa_flags = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
    isa_flags += {
        'avx2': ['-mavx2', '-mfma', '-mf16c'],
        'avx512': ['-mfma', '-mf16c', '-mavx512f', '-mavx512vl', '-mavx512bw', '-mavx512dq', '-mprefer-vector-width=512'],
    }
endif

subdir('interpreter')
subdir('tiled')
subdir('across')
subdir('emit')
subdir('jit')
