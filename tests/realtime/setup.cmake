add_dependencies(test_realtime voice)
