# upb is the C runtime of Google's protobuf, and comes with it from version 26.
upb = dependency('upb', required: get_option('onnx'))
onnx_messages = [[]]
if not upb.found()
    sources += files('no_onnx.c')
    subdir_done()
endif
dependencies += [upb, cc.find_library('utf8_range')]

onnx_messages = custom_target(
    input: 'onnx.proto',
    output: ['onnx.upb.h', 'onnx.upb_minitable.h', 'onnx.upb_minitable.c'],
    command: [
        find_program('protoc'),
        '--proto_path=' + meson.current_source_dir(),
        '--upb_out=@OUTDIR@',
        '--upb_minitable_out=@OUTDIR@',
        'onnx.proto',
    ],
)
sources += onnx_messages
sources += files(
    'call.c',
    'external_data.c',
    'fold.c',
    'import.c',
    'item_arithmetic.c',
    'lacks.c',
    'link.c',
    'order.c',
    'ports.c',
    'run.c',
    'tensors.c',
    'types.c',
    'values.c',
    'operators/attention.c',
    'operators/casts.c',
    'operators/control.c',
    'operators/detection.c',
    'operators/factories.c',
    'operators/fused_attention.c',
    'operators/idioms.c',
    'operators/indexing.c',
    'operators/integer_products.c',
    'operators/norms.c',
    'operators/packed.c',
    'operators/pointwise.c',
    'operators/products.c',
    'operators/quantization.c',
    'operators/recurrent.c',
    'operators/reductions.c',
    'operators/resampling.c',
    'operators/sequences.c',
    'operators/shapes.c',
    'operators/signals.c',
    'operators/windows.c',
)
