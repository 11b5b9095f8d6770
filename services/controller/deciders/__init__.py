"""Pure functions from the state and a request to events. They raise Refused, and change nothing.

Those whose work can be long are `Steps`, and the state may change wherever they yield.
"""
