package tenants

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/testenv"
)

var (
	tenantCount = flag.Int("tenants", 1000, "namespaces, each with a Schedule")
	backupsEach = flag.Int("backups", 10, "backups of each")
	largeMiB    = flag.Int("mib", 512, "the size of the large file that is extracted")
)

// BenchmarkTenants prints Markdown.
func BenchmarkTenants(b *testing.B) {
	s := newSite(b)
	s.installer(b).ok("install --self-service --wait")
	p := s.team(b)
	pod := p.withApp("any")
	s.InPod(b, pod, "sh", "-ec", fmt.Sprintf("cd %s; head -c %d /dev/urandom >large; mkdir many; for i in $(seq 10000); do head -c 4096 /dev/urandom >many/$i; done", mountOf(pod), *largeMiB<<20))
	p.ok("backup create data --wait")
	record := p.backup("data").Status.RecordUID

	b.Run("extract", func(b *testing.B) {
		next, _ := s.withoutNodes(b)
		next.Kubectl(b, "", "create", "namespace", p.Home)
		heir, _ := next.robot(b, p.Home)
		next.admin(b).ok("tenant hand-over %s", p.Home)
		heir.eventually("Completed", "backup get data")
		fmt.Println("\n| Extract | Direct mode | A tenant, with `--server-url` | A tenant, through the API server |\n|---|--:|--:|--:|")
		for _, path := range []string{"note", "many", "large"} {
			extract := func(p *person) float64 {
				return median(3, func() {
					p.ok("backup extract %s --volume %s/data --path %s --to out", record, pod.Namespace, path)
				}, func() { require.NoError(b, os.RemoveAll(filepath.Join(p.Dir, "out"))) })
			}
			direct, byURL, proxied := extract(s.installer(b)), extract(heir), extract(p)
			fmt.Printf("| %s | %.2f s | %.2f s, %.1fx | %.2f s, %.1fx |\n", path, direct, byURL, byURL/direct, proxied, proxied/direct)
		}
	})
	b.Run("scale", func(b *testing.B) { s.measureScale(b, record) })
}

func (s *site) measureScale(b *testing.B, record string) {
	fmt.Println("\n| Tenants | Backups | A tenant's `backup get` | The operator's resident memory, median / highest |\n|--:|--:|--:|--:|")
	row := func(p *person, tenants, backups int) {
		var resident []float64
		for range 13 { // over one sync
			time.Sleep(5 * time.Second)
			resident = append(resident, s.residentMiB(b))
		}
		slices.Sort(resident)
		fmt.Printf("| %d | %d | %.0f ms | %.0f / %.0f MiB |\n", tenants, backups, 1000*median(9, func() { p.ok("backup get") }, func() {}), resident[6], resident[12])
	}
	s.Kubectl(b, "", "-n", home, "scale", "deployment/cofferdam-operator", "--replicas=0") // It starts with none of the extracts' memory.
	s.Kubectl(b, "", "-n", home, "scale", "deployment/cofferdam-operator", "--replicas=1")
	s.admin(b).ok("install --wait")
	owners := s.addTenants(b)
	p := s.member(b, owners[0].Namespace, "edit")
	row(p, len(owners), 1)

	s.addBackups(b, record, owners)
	want := strconv.Itoa(len(owners)**backupsEach + 1)
	for s.admin(b).kubectl("get cdlocation/default -o jsonpath={.status.backups}") != want {
		time.Sleep(5 * time.Second)
	}
	require.Len(b, p.backupNames(), *backupsEach)
	row(p, len(owners), len(owners)**backupsEach)
}

// median is in seconds.
func median(runs int, do, undo func()) float64 {
	var seconds []float64
	for range runs {
		began := time.Now()
		do()
		seconds = append(seconds, time.Since(began).Seconds())
		undo()
	}
	return slices.Sorted(slices.Values(seconds))[runs/2]
}

func (s *site) residentMiB(b *testing.B) float64 {
	metrics := s.Kubectl(b, "", "get", "--raw", "/api/v1/namespaces/"+home+"/services/cofferdam-operator-metrics:metrics/proxy/metrics")
	found := regexp.MustCompile(`(?m)^process_resident_memory_bytes (\S+)`).FindStringSubmatch(metrics)
	require.NotNil(b, found)
	bytes, err := strconv.ParseFloat(found[1], 64)
	require.NoError(b, err)
	return bytes / (1 << 20)
}

func (s *site) addTenants(b *testing.B) (owners []*v1alpha1.TenantRun) {
	var schedules strings.Builder
	for i := range *tenantCount {
		made, err := s.Client.CoreV1().Namespaces().Create(b.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("team-", i)}}, metav1.CreateOptions{})
		require.NoError(b, err)
		owners = append(owners, &v1alpha1.TenantRun{Namespace: made.Name, NamespaceUID: made.UID, Schedule: "yearly"})
		schedules.WriteString(object("Schedule", "yearly", "namespace: "+made.Name, fmt.Sprintf("schedule: '@yearly', retention: {keepLast: %d}", *backupsEach)))
	}
	s.Kubectl(b, schedules.String(), "create", "--validate=false", "-f", "-")
	testenv.Eventually(b, func() error {
		phases := s.Kubectl(b, "", "get", "schedules.cofferdam.dev", "-A", "-o", "jsonpath={.items[*].status.phase}")
		return testenv.Matches("^"+strconv.Itoa(len(owners))+"$", strconv.Itoa(strings.Count(phases, string(v1alpha1.SchedulePhaseEnabled))))
	})
	return owners
}

// addBackups writes copies of one record, since so many real backups would take hours.
func (s *site) addBackups(b *testing.B, model string, owners []*v1alpha1.TenantRun) {
	where, err := repository.ParseLocation(s.bucket.URL())
	require.NoError(b, err)
	repo, err := repository.Open(b.Context(), repository.Config{Location: where, Password: s.key, Credentials: repository.Credentials{
		S3: repository.S3Credentials{AccessKeyID: s.bucket.AccessKey, SecretAccessKey: s.bucket.SecretKey},
	}})
	require.NoError(b, err)
	record, err := repo.Backup(b.Context(), model)
	require.NoError(b, err)
	var writers errgroup.Group
	writers.SetLimit(8)
	for i := range len(owners) * *backupsEach {
		writers.Go(func() error {
			own, owner := record, owners[i%len(owners)]
			own.Backup = *record.Backup.DeepCopy()
			own.Backup.Name, own.Backup.UID, own.Backup.Status.Tenant = tenant.Qualify(owner, fmt.Sprint("yearly-", i)), uuid.NewUUID(), owner
			own.Backup.Status.RecordUID = string(own.Backup.UID)
			return repo.PutBackup(b.Context(), own, nil)
		})
	}
	require.NoError(b, errors.Join(writers.Wait(), repo.Close(b.Context())))
}
