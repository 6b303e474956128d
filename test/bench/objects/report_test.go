//go:build linux

package main

import (
	"encoding/xml"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func sample() results {
	return results{
		{job{backup, mixed(100)}, floor, measurement{wall: time.Second}},
		{job{backup, mixed(100)}, cofferdam, measurement{wall: 2 * time.Second, stored: 1000}},
		{job{unchangedBackup, mixed(100)}, cofferdam, measurement{wall: time.Second, stored: 50}},
		{job{backup, mixed(100)}, velero, measurement{wall: 10 * time.Second}},
		{job{backup, namespaces(50)}, cofferdam, measurement{requests: 60}},
		{job{backup, namespaces(500)}, cofferdam, measurement{requests: 510}},
		{job{backup, mixed(1000)}, cofferdam, measurement{wall: 20 * time.Second, peakRSS: 300 << 20}},
	}
}

func TestVerdictsCoverWhatWasMeasured(t *testing.T) {
	require.Equal(t, []verdict{
		{job{backup, mixed(100)}, "at most 2x the LIST floor", "2.00x", true},
		{job{backup, mixed(100)}, "10x as fast as Velero", "5.00x", false},
		{job{backup, namespaces(500)}, "no more requests than for namespaces 50, but for 9 more pages", "510 against 60", false},
		{job{backup, mixed(1000)}, "at most 11x the time of mixed 100", "10.00x", true},
		{job{backup, mixed(1000)}, "under 200 MiB", "300.0 MiB", false},
		{job{unchangedBackup, mixed(100)}, "stores under 5% of the first", "5.0%", false},
	}, verdicts(options{objects: 100, namespaces: 500}, sample()))
}

func TestVerdictsOfPVCPods(t *testing.T) {
	small, base, large := job{backup, pvcpods(100, 1000)}, job{backup, pvcpods(1000, 5000)}, job{backup, pvcpods(10000, 50000)}
	require.Equal(t, []verdict{
		{base, "at most 150 requests", "151", false},
		{base, "20x as fast as Velero", "30.00x", true},
		{base, "at most 6x the time of pvcpods 100 1000", "2.00x", true},
		{large, "at most 11x the time of pvcpods 1000 5000", "12.00x", false},
	}, verdicts(options{claims: 1000}, results{
		{small, cofferdam, measurement{wall: time.Second}},
		{base, cofferdam, measurement{wall: 2 * time.Second, requests: 151}},
		{base, velero, measurement{wall: time.Minute}},
		{large, cofferdam, measurement{wall: 24 * time.Second}},
	}))
}

func TestBarsAreInProportion(t *testing.T) {
	var svg struct {
		Bars []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	require.NoError(t, xml.Unmarshal([]byte(chart(sample()[:4])), &svg))
	var widths []string
	for _, bar := range svg.Bars[1:] {
		widths = append(widths, bar.Width)
	}
	require.Equal(t, []string{"44", "88", "440", "440"}, widths)
}
