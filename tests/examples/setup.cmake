add_dependencies(test_examples agents_as_tools backends budgets chat guardrails handoffs hosted_tools streaming tools
                 tracing)
