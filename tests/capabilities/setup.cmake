foreach(example memory_second_run memory_two_agents custom_capability)
  add_dependencies(test_capabilities ${example})
endforeach()
