package location

import (
	"cmp"
	"encoding/json"
	"strings"

	"gopkg.in/ini.v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const useOwnIdentity = "to use the operator's own identity, leave credential unset"

// setting is one KEY=VALUE line of a credentials file.
type setting struct {
	key   string
	value *string
}

func awsSettings(c *repository.S3Credentials) []setting {
	return []setting{{"aws_access_key_id", &c.AccessKeyID}, {"aws_secret_access_key", &c.SecretAccessKey}, {"aws_session_token", &c.SessionToken}}
}

func azureSettings(c *repository.AzureCredentials) []setting {
	return []setting{
		{"AZURE_STORAGE_ACCOUNT_ACCESS_KEY", &c.AccountKey}, {"AZURE_STORAGE_SAS_TOKEN", &c.SASToken},
		{"AZURE_TENANT_ID", &c.TenantID}, {"AZURE_CLIENT_ID", &c.ClientID}, {"AZURE_CLIENT_SECRET", &c.ClientSecret},
		{"AZURE_CLOUD_NAME", &c.CloudName}, {"AZURE_AUTHORITY_HOST", &c.AuthorityHost},
	}
}

// ParseCredentials reads a provider's credentials file, as Velero takes it. Its errors repeat no value.
func ParseCredentials(provider v1alpha1.Provider, profile, text string) (c repository.Credentials, err error) {
	const maxBytes, maxLines = 1 << 20, 10_000 // The parser's time grows with the square of the lines.
	if len(text) > maxBytes || strings.Count(text, "\n") > maxLines {
		return c, badinput.Errorf("it passes the limit of %d MiB or %d lines", maxBytes>>20, maxLines)
	}
	if provider == v1alpha1.ProviderGCP {
		if !json.Valid([]byte(text)) {
			return c, badinput.Errorf("it is not the JSON key of a service account; %s", useOwnIdentity)
		}
		c.GCS.JSON = text
		return c, nil
	}
	file, err := ini.LoadSources(ini.LoadOptions{Insensitive: true, SpaceBeforeInlineComment: true, IgnoreContinuation: true}, []byte(text))
	if err != nil {
		return c, badinput.Errorf("it is not made of KEY=VALUE lines") // The parser would quote the line.
	}
	if provider == v1alpha1.ProviderAzure {
		c.Azure, err = parseAzure(file.Section(""))
	} else {
		c.S3, err = parseAWS(file, cmp.Or(strings.TrimSpace(profile), "default"))
	}
	return c, err
}

func parseAWS(file *ini.File, profile string) (c repository.S3Credentials, err error) {
	for _, name := range []string{profile, "profile " + profile} {
		section := file.Section(name)
		if section.HasKey("role_arn") {
			return c, badinput.Errorf("profile [%s] assumes a role, which a Secret cannot do; %s", profile, useOwnIdentity)
		}
		read(section, awsSettings(&c))
	}
	if c.AccessKeyID == "" || c.SecretAccessKey == "" {
		return c, badinput.Errorf("it needs aws_access_key_id and aws_secret_access_key under [%s]; %s", profile, useOwnIdentity)
	}
	return c, nil
}

func parseAzure(section *ini.Section) (c repository.AzureCredentials, err error) {
	read(section, azureSettings(&c))
	if c.AccountKey == "" && c.SASToken == "" && (c.TenantID == "" || c.ClientID == "" || c.ClientSecret == "") {
		return c, badinput.Errorf("it needs AZURE_STORAGE_ACCOUNT_ACCESS_KEY, or AZURE_STORAGE_SAS_TOKEN, "+
			"or AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET; %s", useOwnIdentity)
	}
	return c, nil
}

func read(section *ini.Section, settings []setting) {
	for _, s := range settings {
		for _, key := range []string{s.key, "export " + s.key} {
			*s.value = cmp.Or(*s.value, strings.TrimSpace(section.Key(key).Value()))
		}
	}
}

// CredentialsFile returns the text of a Secret that gives config's credentials, or "" if it has none.
// Config.ForPods fills them in from this machine's environment.
func CredentialsFile(config repository.Config) (string, error) {
	switch c := config.Credentials; {
	case c.GCS.AccessToken != "" || c.Azure.AccessToken != "":
		return "", badinput.Errorf("these credentials last about an hour: give the operator a key, or a workload identity")
	case c.S3 != repository.S3Credentials{}:
		return checked(v1alpha1.ProviderAWS, "[default]\n"+write(awsSettings(&c.S3)), repository.Credentials{S3: c.S3})
	case c.GCS.JSON != "":
		return c.GCS.JSON, nil
	case c.Azure != repository.AzureCredentials{}:
		return checked(v1alpha1.ProviderAzure, write(azureSettings(&c.Azure)), repository.Credentials{Azure: c.Azure})
	default:
		return "", nil
	}
}

// checked refuses a file that would be read as other credentials.
func checked(provider v1alpha1.Provider, text string, want repository.Credentials) (string, error) {
	if got, err := ParseCredentials(provider, "", text); err != nil || got != want {
		return "", badinput.Errorf(`a credentials file cannot hold these credentials: they are incomplete, or have quotes around them, a line break, " #" or " ;"`)
	}
	return text, nil
}

func write(settings []setting) string {
	var text strings.Builder
	for _, s := range settings {
		if *s.value != "" {
			text.WriteString(s.key + "=" + *s.value + "\n")
		}
	}
	return text.String()
}
