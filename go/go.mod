module crdlite

go 1.22
