package image

var BinariesBeside = binariesBeside
