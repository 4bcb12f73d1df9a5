"""Serial equivalence, the oracle when there is no rule: whether two executions end alike.

`state_reader` reads a `final_state`, whose cells and `return_values` are trees of `values`.
`generated_values` learns which parts of them differ between correct runs, `comparison` compares two
states up to those, and `refusals` says which sessions a serial execution may lack.
`runtime.serial_oracle` runs the executions that all this needs.
"""
