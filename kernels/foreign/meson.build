sources += files('call.c')
