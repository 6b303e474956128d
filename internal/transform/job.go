package transform

import batchv1 "k8s.io/api/batch/v1"

const legacyControllerUIDLabel = "controller-uid"

// neutralizeJob removes the selector that the server made from the Job's old UID.
func neutralizeJob(job node) {
	spec := job.at("spec")
	if spec["manualSelector"] == true {
		return
	}
	spec.remove("selector")
	for _, labels := range []node{job.at("metadata", "labels"), spec.at("template", "metadata", "labels")} {
		labels.remove(legacyControllerUIDLabel, batchv1.ControllerUidLabel)
	}
}
