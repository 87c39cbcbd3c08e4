"""Does an adapter have the author's voice, without copying and without damage?"""
