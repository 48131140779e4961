cmocka = dependency('cmocka')

# Each name is a cmocka program, unit/NAME.c.
unit_tests = [
    'handles',
    'plan_cache',
    'programs',
    'sync',
    'views',
    'ops',
    'lowering',
    'files',
    'convolution',
    'gemm',
    'sort',
    'ir_text',
    'interop',
    'transforms',
]
foreach name : unit_tests
    test(name, executable('test_' + name, 'unit' / name + '.c', dependencies: [internals_dep, cmocka]), timeout: 300)
endforeach

nest_support = files('unit/support/nest_reference.c', 'unit/support/random_nest.c', 'unit/support/typical_nests.c')
foreach name : ['nest_builder', 'functions', 'interpreter']
    program = executable('test_' + name, 'unit' / name + '.c', nest_support, dependencies: [internals_dep, cmocka])
    foreach isa : ['baseline', 'avx2', 'avx512']
        test(name + '_' + isa, program, env: {'LAZULI_MAX_ISA': isa}, timeout: 300)
    endforeach
endforeach

test('emit', executable('test_emit', 'unit/emit.c', nest_support, dependencies: [internals_dep, cmocka]), timeout: 300)
jit_plugin = shared_module('jit_plugin', 'unit/support/jit_plugin.c', dependencies: internals_dep)
test('jit', executable('test_jit', 'unit/jit.c', dependencies: [internals_dep, cmocka]), depends: jit_plugin, timeout: 300)

shared_module('onednn_stand_in', 'opencl/onednn_stand_in.c', dependencies: [cc.find_library('dnnl'), dependency('dl')])

if cc.get_id() == 'clang' and get_option('b_sanitize').contains('address')
    subdir('fuzz')
endif
