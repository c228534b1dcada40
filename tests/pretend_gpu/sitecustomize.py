import pretend_runtime

pretend_runtime.install()
