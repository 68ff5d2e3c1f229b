"""The hardware of each operator, in a file named as in `dataflow/operators`."""
