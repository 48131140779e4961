sources += files('choose.c')

foreach isa, flags : isa_flags
    foreach bits : ['32', '64']
        prebuilt += static_library(
            'across_@0@_@1@'.format(isa, bits),
            files('fft.c', 'small_matrices.c'),
            c_args: flags + [
                '-ffp-contract=fast',
                '-fno-strict-aliasing',
                '-DREAL_BITS=' + bits,
                '-DISA_NAME=@0@_@1@'.format(isa, bits),
            ],
            include_directories: internal_includes,
            gnu_symbol_visibility: 'hidden',
            pic: true,
        )
    endforeach
endforeach
