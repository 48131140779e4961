cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
    subdir_done()
endif

# Each name is a cmocka program, unit/NAME.c.
unit_tests = [
    'handles',
    'huge_pages',
    'indexing',
    'layers',
    'loans',
    'plan_cache',
    'programs',
    'sync',
    'views',
    'ops',
    'lowering',
    'files',
    'archives',
    'faults',
    'team',
    'threads',
    'control',
    'sort',
    'cgroups',
    'ir_text',
    'inspection',
    'interop',
    'interruption',
    'transforms',
    'weights',
]
if onednn.found() and openblas.found()
    unit_tests += ['convolution', 'gemm'] # they assert the libraries' routes
endif
if upb.found()
    unit_tests += 'onnx'
endif
foreach name : unit_tests
    test(name, executable('test_' + name, 'unit' / name + '.c', dependencies: [internals_dep, cmocka]), timeout: 300)
endforeach

wrapped = []
foreach verifier : [
    'node_order', 'graph', 'products', 'uses', 'stages', 'schedule', 'layouts', 'clusters', 'merged',
    'tiles', 'axes', 'reuse', 'blocks', 'loops', 'prefetches', 'calls', 'regions',
]
    wrapped += '-Wl,--wrap=verify_' + verifier
endforeach
test('verifiers', executable('test_verifiers', 'unit/verifiers.c', dependencies: [internals_dep, cmocka], link_args: wrapped))

host = executable('test_host', 'unit/host.c', dependencies: [internals_dep, cmocka])
test('host', host, env: {'OMP_NUM_THREADS': '2'}, timeout: 300)
if cc.get_id() == 'gcc' and get_option('b_sanitize') == 'none'
    # libgomp.so.1 may be a link to LLVM's runtime, which has no trouble with forks.
    gnu_openmp = run_command(cc.cmd_array(), '-print-file-name=libgomp.so', check: true).stdout().strip()
    gnu_env = {'OMP_NUM_THREADS': '2', 'LD_PRELOAD': gnu_openmp, 'EXPECTS_GNU_OPENMP': '1'}
    test('host_gnu_openmp', host, env: gnu_env, timeout: 300)
endif

nest_support = files('unit/support/nest_reference.c', 'unit/support/random_nest.c', 'unit/support/typical_nests.c')
foreach name : ['nest_builder', 'functions', 'interpreter', 'tiled']
    program = executable('test_' + name, 'unit' / name + '.c', nest_support, dependencies: [internals_dep, cmocka])
    foreach isa : ['baseline', 'avx2', 'avx512']
        test(name + '_' + isa, program, env: {'LAZULI_MAX_ISA': isa}, timeout: 300)
    endforeach
endforeach

test('emit', executable('test_emit', 'unit/emit.c', nest_support, dependencies: [internals_dep, cmocka]), timeout: 300)
jit_plugin = shared_module('jit_plugin', 'unit/support/jit_plugin.c', dependencies: internals_dep)
test('jit', executable('test_jit', 'unit/jit.c', dependencies: [internals_dep, cmocka]), depends: jit_plugin, timeout: 300)

if onednn.found() and has_opencl
    shared_module('onednn_stand_in', 'opencl/onednn_stand_in.c', dependencies: [onednn, dependency('dl')])
endif

if cc.get_id() == 'clang' and get_option('b_sanitize').contains('address')
    subdir('fuzz')
endif
