"""A reference model of the features that use the store, and the stories that compare the engine with it.

story.py, generate.py, shrink.py    what a story is; random ones; making a failing one short
model/                              what may and must happen, by the manual
play.py                             takes a story's steps by the public interface, and tells the model
apps.py, workers.py                 the story's app; its clock, and handlers that wait on it
engine.py                           the adapter, which alone knows the engine's insides
named.py                            stories that are easy to get wrong, each with a title
search.py, __main__.py              `python -m tests.reference --stories N --seed S [--postgres]`
"""
