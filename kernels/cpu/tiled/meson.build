sources += files('choose.c')

integer_products = files('byte_product.c', 'quantized_product.c')
float_products = files('convolution.c', 'few_rows.c', 'float_product.c', 'packed_floats.c', 'winograd.c')
tiled_builds = {}
foreach isa, flags : isa_flags
    tiled_builds += {isa: [flags, integer_products + float_products]}
endforeach
if host_machine.cpu_family() == 'x86_64'
    tiled_builds += {
        'avx2_vnni': [isa_flags['avx2'] + ['-mavxvnni'], integer_products],
        'avx512_vnni': [isa_flags['avx512'] + ['-mavx512vnni'], integer_products],
    }
elif host_machine.cpu_family() == 'aarch64'
    tiled_builds += {'neon_dot': [['-march=armv8.2-a+dotprod'], integer_products]}
endif

sanitizer_flags = get_option('b_sanitize') == 'none' ? [] : ['-DIS_SANITIZED']
foreach isa, build : tiled_builds
    prebuilt += static_library(
        'tiled_' + isa,
        build[1],
        c_args: build[0] + sanitizer_flags + ['-fno-strict-aliasing', '-DISA_NAME=' + isa],
        include_directories: internal_includes,
        gnu_symbol_visibility: 'hidden',
        pic: true,
    )
endforeach
