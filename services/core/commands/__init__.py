"""Users' commands. Each decider is a pure function from the state and a command to events, or raises Refused.

Those whose work can be long are `Steps`, and the state may change wherever they yield.
"""
