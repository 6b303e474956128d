package agent

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// FuzzProtocol reads its input as a task, as a line of a mover's log and as the text of an error.
func FuzzProtocol(f *testing.F) {
	location, err := repository.ParseLocation("s3://bucket/prefix?region=r")
	require.NoError(f, err)
	task, err := json.Marshal(Task{
		Operation: Restore, Repository: &repository.Config{Location: location}, Paths: [][]byte{{0xff}},
		Round: &RoundTask{}, Batch: []BatchVolume{{}}, Tolerance: &filetree.Tolerance{}, Tracking: Tracking{Base: "b"},
	})
	require.NoError(f, err)
	f.Add(task)
	event, err := json.Marshal(Event{Type: Finished, Batch: []filetree.Result{{Lost: 1}}, Failure: newFailure(ErrNotMounted)})
	require.NoError(f, err)
	f.Add(event)
	f.Fuzz(func(t *testing.T, data []byte) {
		requireSurvivesATrip[Task](t, data)
		requireSurvivesATrip[Event](t, data)

		line, err := json.Marshal(Event{Type: Finished, Failure: newFailure(errors.Join(errors.New(string(data)), repository.ErrCorrupt))})
		require.NoError(t, err)
		require.NotContains(t, string(line), "\n", "a file's name in an error must not start an event")
		var read Event
		require.NoError(t, json.Unmarshal(line, &read))
		require.Equal(t, []error{repository.ErrCorrupt}, read.Failure.Unwrap())
	})
}

// requireSurvivesATrip takes whatever reads as a message, and requires that the other side understands the same.
func requireSurvivesATrip[M Task | Event](t *testing.T, data []byte) {
	var sent, received M
	if json.Unmarshal(data, &sent) != nil {
		return
	}
	first, err := json.Marshal(sent)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(first, &received))
	second, err := json.Marshal(received)
	require.NoError(t, err)
	require.Equal(t, string(first), string(second))
}
