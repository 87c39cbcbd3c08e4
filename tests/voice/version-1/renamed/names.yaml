# The names that were found. Edit this file, then run the same `lanewright adapter rename` again.
#
#   kind     female, male, surname or place: the pool that the new name comes from
#            other, unsure: a name that fits anyone or anything; keep: not replaced
#   to       a new name of your own, or a list with one for each copy
#   only_in  the works in which a common word is a name
#   review   why you should look; delete it when you have
#
# To add a name or a phrase that was missed, write a line such as `Old Tom: male`.

version: 1
corpus: sha256:5a28cd15083d01cdd3dcefa02bdf79bf327793d8fa7603b5066ab69d01ae17c9
names:

  # Replaced.
  Jory: {kind: male, count: 4, why: "pronouns 0 female, 3 male"}
  Penrose: {kind: surname, count: 3}
  Polvarth: {kind: place, count: 2}
  Ysolde: {kind: female, count: 1, why: "titles 1 female, 0 male"}
