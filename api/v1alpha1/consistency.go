package v1alpha1

// Consistency says how near to one instant a volume's data is. A backup takes the first of these that it can reach.
type Consistency string

const (
	// ConsistencyQuiesced means that the user's hooks held the application for the whole capture.
	ConsistencyQuiesced Consistency = "Quiesced"
	// ConsistencySnapshot means that one snapshot or group snapshot holds all of the pod's claims.
	ConsistencySnapshot Consistency = "Snapshot"
	// ConsistencyStill means that a last look found nothing changed since it was read.
	ConsistencyStill Consistency = "Still"
	// ConsistencyPaused means that the writers stood still while the last changes were taken, or several snapshots were cut.
	ConsistencyPaused Consistency = "Paused"
	// ConsistencyDumped means that the files were changing, and a dump of the same run stands in for them.
	ConsistencyDumped Consistency = "Dumped"
	// ConsistencyPerFile means that each file is whole, or the beginning of one that only grew, and that nothing suggests a database.
	ConsistencyPerFile Consistency = "PerFile"
	// ConsistencyTorn means none of these. The data is kept, and the volume fails.
	ConsistencyTorn Consistency = "Torn"
)

// Database is a kind of database, as the annotation DumpAnnotation names it.
type Database string

// The databases that Cofferdam recognizes by their files.
const (
	DatabasePostgres Database = "postgres"
	DatabaseMariaDB  Database = "mariadb"
	DatabaseMySQL    Database = "mysql"
	DatabaseMongoDB  Database = "mongodb"
	DatabaseRedis    Database = "redis"
	DatabaseSQLite   Database = "sqlite"
	DatabaseOther    Database = "other"
)

// IsSelfContained reports whether the database keeps its log beside its data, and so never on another volume.
func (d Database) IsSelfContained() bool { return d == DatabaseSQLite || d == DatabaseRedis }

// Annotations on a pod.
const (
	// MaxPauseAnnotation is how long a backup may pause the pod's containers, in place of the Backup's maxPause.
	MaxPauseAnnotation = Group + "/max-pause"
	// DumpAnnotation names the Database whose dump a backup takes from the pod.
	DumpAnnotation = Group + "/dump"
)
