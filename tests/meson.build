cmocka = dependency('cmocka')

# Each name is a cmocka program, unit/NAME.c.
unit_tests = [
    'views',
    'lowering',
    'files',
    'convolution',
    'gemm',
    'sort',
    'ir_text',
]
foreach name : unit_tests
    test(name, executable('test_' + name, 'unit' / name + '.c', dependencies: [internals_dep, cmocka]), timeout: 300)
endforeach

emit_test = executable(
    'test_emit',
    ['unit/emit.c', 'unit/support/typical_nests.c'],
    dependencies: [internals_dep, cmocka],
)
test('emit', emit_test, timeout: 300)
jit_plugin = shared_module('jit_plugin', 'unit/support/jit_plugin.c', dependencies: internals_dep)
test('jit', executable('test_jit', 'unit/jit.c', dependencies: [internals_dep, cmocka]), depends: jit_plugin, timeout: 300)

shared_module('onednn_stand_in', 'opencl/onednn_stand_in.c', dependencies: [cc.find_library('dnnl'), dependency('dl')])
