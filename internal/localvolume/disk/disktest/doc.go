// Package disktest gives tests real file systems to keep volumes on. It needs Linux and root.
package disktest
