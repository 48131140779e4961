cmocka = dependency('cmocka')

# Each name is a cmocka program, unit/NAME.c.
unit_tests = [
    'views',
    'lowering',
    'convolution',
    'gemm',
    'sort',
    'ir_text',
]
foreach name : unit_tests
    test(name, executable('test_' + name, 'unit' / name + '.c', dependencies: [internals_dep, cmocka]), timeout: 300)
endforeach

shared_module('onednn_stand_in', 'opencl/onednn_stand_in.c', dependencies: [cc.find_library('dnnl'), dependency('dl')])
