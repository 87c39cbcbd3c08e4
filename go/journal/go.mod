module lanewright/go/journal

go 1.23
